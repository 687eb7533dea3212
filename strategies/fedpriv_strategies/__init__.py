"""The bundled Flower strategies. Each loads through the `fedpriv.strategies` entry points."""
