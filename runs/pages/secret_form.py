"""The account page's form for a secret."""

from typing import Any

from django import forms

from workers.protocol.secrets import name_problem, value_problem


class BlankTextarea(forms.Textarea):
    def format_value(self, value: Any) -> None:
        """What was typed never goes back into a page, not even beside an error."""


class SecretForm(forms.Form):
    secret_name = forms.CharField(label="Name", help_text="The variable that units get, such as LICENCE_KEY.")
    secret_value = forms.CharField(
        label="Value",
        strip=False,
        widget=BlankTextarea({"rows": 2, "autocomplete": "off", "spellcheck": "false"}),
    )

    def clean_secret_name(self) -> str:
        if problem := name_problem(self.cleaned_data["secret_name"]):
            raise forms.ValidationError(_sentence(problem))
        return self.cleaned_data["secret_name"]

    def clean_secret_value(self) -> str:
        # A browser sends every line end as CRLF.
        value = self.cleaned_data["secret_value"].replace("\r\n", "\n").removesuffix("\n")
        if problem := value_problem(value):
            raise forms.ValidationError(_sentence(problem))
        return value


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
