"""The embedded model: llama.cpp in Lulu's own process. It needs no key and no server."""
