"""Reading documents and filling templates. Office and PDF need the extra `documents`."""
