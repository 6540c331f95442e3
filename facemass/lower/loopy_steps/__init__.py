"""Steps of loopy that need some help here."""
