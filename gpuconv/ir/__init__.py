"""The intermediate representation: a typed, immutable graph whose nodes are index functions."""
