"""Throwaway meshes of real nodes on loopback, for the demo and the benchmark."""
