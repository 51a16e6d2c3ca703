"""XLSX: `text` reads a workbook and `template` fills one."""
