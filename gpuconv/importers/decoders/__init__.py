"""`--context`: recognises a decoder by the usual names, and gives it what `generate` needs."""
