"""The makers of PyMC models and step methods. Importing anything here imports PyMC."""
