"""The pack's settings, under the names of Runeya's own environment variables."""

from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator


class Settings(BaseModel):
    base_url: HttpUrl = Field(
        default=HttpUrl("http://localhost:4000"), description="Runeya's address. Its server usually has port 9545."
    )
    trpc_prefix: str | None = Field(
        default=None,
        pattern=r"^/[A-Za-z0-9_./-]*$",
        description="The path of the tRPC API. Without it, /trpc and /api/trpc are tried.",
    )
    timeout_seconds: float = Field(default=25, gt=0, le=600, description="How long to wait for Runeya's answer.")
    conversation_id: str | None = Field(default=None, description="The conversation in which ask_user asks.")
    internal_token: SecretStr | None = Field(default=None, description="The token that ask_user sends.")

    @field_validator("base_url")
    @classmethod
    def _only_an_address(cls, url: HttpUrl) -> HttpUrl:
        # Errors quote the address, and a login in it would replace the bearer token.
        if url.username or url.password or url.query is not None or url.fragment is not None:
            raise ValueError("it must have no user name, password, ? or #")
        return url

    @property
    def address(self) -> str:
        return str(self.base_url).rstrip("/")
