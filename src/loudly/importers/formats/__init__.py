"""The formats that loudly reads: a module or folder a vendor. `importers.registry` lists them."""
