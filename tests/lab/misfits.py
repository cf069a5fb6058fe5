"""Fields of an unexpected type. No API server gives one, so its answers are changed on the way in."""

from types import SimpleNamespace

from nodeagent.kube.api import Api


def make_odd(monkeypatch, sound, odd):
    """From now on, this process reads the bytes `odd` wherever a page or a single object has `sound`."""
    send = Api._send

    def odd_send(*arguments, **options):
        return SimpleNamespace(data=send(*arguments, **options).data.replace(sound, odd))

    monkeypatch.setattr(Api, "_send", odd_send)
