"""Families of functions that are cheap for a deep network and dear for a shallow one."""
