server:
  # The suite answers a question that it was never asked, with no `requestState`. The host takes an answer only to a
  # question that it has passed on, so this request starts a new call, which asks.
  - input-required-result-ignore-extra-params:sep-2322-ignore-unexpected-params
