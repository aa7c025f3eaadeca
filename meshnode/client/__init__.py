"""The Python SDK. Import its public names from `meshnode` itself."""
