"""The second opinion: what any network computes, independent of how it was made."""
