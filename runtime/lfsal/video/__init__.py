"""Video files. Only the modules that read or write them import PyAV, from the `video` extra."""
