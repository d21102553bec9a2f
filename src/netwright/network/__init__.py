"""The network, its certificate, its builder and its evaluation."""
