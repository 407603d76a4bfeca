"""Amazon Bedrock's protocols, with their stream framing and request signing."""
