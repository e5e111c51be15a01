"""The turns of many logs, from the logs themselves or from a spreadsheet."""
