"""The network, its certificate and its evaluation."""
