"""The Flower ServerApp and ClientApp, the grids that connect them, and checkpoints."""
