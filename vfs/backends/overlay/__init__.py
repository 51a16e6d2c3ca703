"""`Overlay`: a writable upper layer over a lower layer that is never written."""
