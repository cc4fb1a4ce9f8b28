"""Tables, network files and saved fits."""
