server:
  # Sampling and roots are deprecated, and a pack has no way to ask for them. Each of these needs a tool that does.
  - input-required-result-basic-sampling:sep-2322-sampling-incomplete
  - input-required-result-basic-list-roots:sep-2322-list-roots-incomplete
  - input-required-result-multiple-input-requests:sep-2322-multiple-inputs-incomplete
  - input-required-result-capability-check:sep-2322-respect-client-capabilities
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  # The suite wants the question under the key `user_name`. A pack does not name its questions: the host numbers them.
  - input-required-result-basic-elicitation:sep-2322-elicitation-incomplete
  # The suite answers a question that it was never asked, with no `requestState`. A tool's code runs once and waits
  # for its own question's answer, so this request starts a new call, which asks.
  - input-required-result-ignore-extra-params:sep-2322-ignore-unexpected-params
  # These need a tool that adds a tool or a prompt. A pack's are fixed until it is edited, set or reloaded.
  - server-stateless:sep-2575-server-sends-tools-list-changed-on-subscription
  - server-stateless:sep-2575-server-sends-prompts-list-changed-on-subscription
