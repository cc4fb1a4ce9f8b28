"""All that imports PyMC or PyTensor. Verbs import it inside their bodies, since that is slow."""
