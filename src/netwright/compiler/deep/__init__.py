"""Deep ReLU networks of gadgets. `plan` and `budget` estimate, `build` lays out, `prove` bounds."""
