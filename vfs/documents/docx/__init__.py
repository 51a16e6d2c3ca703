"""Word documents: `text` reads them and `template` fills them."""
