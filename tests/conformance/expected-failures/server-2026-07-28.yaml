server:
  # The suite answers a question that it was never asked, with no `requestState`. The host takes an answer only to a
  # question that it has passed on, so this request starts a new call, which asks.
  - input-required-result-ignore-extra-params:sep-2322-ignore-unexpected-params
  # Fault: the host numbers questions, and so the server's own key, `user_name`, is lost.
  - input-required-result-basic-elicitation:sep-2322-elicitation-incomplete
  # Fault: the server is told the host's capabilities and not the client's, so it cannot refuse with -32021.
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  # Fault: the server's error for an unknown resource loses `data.uri`.
  - sep-2164-resource-not-found:sep-2164-data-uri
