"""The search for how to write a formula's branches out and take its limits."""
