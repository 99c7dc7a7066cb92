"""One package for each target. Each owns its loops and its templates."""
