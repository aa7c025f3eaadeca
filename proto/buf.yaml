version: v2
lint:
  use:
    - STANDARD
  except:
    # A link is symmetric: both directions carry the same message.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
