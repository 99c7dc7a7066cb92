"""All that imports PyTorch. Only a module that the user passes in is exported in the user's own process."""
