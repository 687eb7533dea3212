"""The bundled attacks. Each loads through the `fedpriv.attacks` entry points."""
