"""Deep reduced networks: families of networks whose weights lie in small fixed subspaces."""
