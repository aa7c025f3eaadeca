"""The SDK's methods, for asyncio. After a change here, `make client` regenerates `sync/`."""
