"""Imports the files that users bring.

`reader` unpacks a file and finds its records. `formats` tells what each record is, and `conversations` holds the import
format and converts other products' exports to it. `survey` checks and counts the records, and `importer` stores them.
"""
