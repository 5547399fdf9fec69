server:
  # The suite answers a question that it was never asked, with no `requestState`. The server waits for its own
  # question's answer, so this request starts a new call, which asks.
  - input-required-result-ignore-extra-params:sep-2322-ignore-unexpected-params
  # The suite wants the question under the key `user_name`. An older server's questions have no keys.
  - input-required-result-basic-elicitation:sep-2322-elicitation-incomplete
  # The suite wants three questions in one result. An older server sends each by itself.
  - input-required-result-multiple-input-requests:sep-2322-multiple-inputs-incomplete
  # An older server learns capabilities once, from the host, so it cannot know that one request lacks one.
  - input-required-result-capability-check:sep-2322-respect-client-capabilities
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
