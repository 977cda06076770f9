"""OpenAI's Responses API, as another view of invocations. It keeps no state: all that it says is read from them."""
