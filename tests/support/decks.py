"""Speaks to the kernel's side of a widget as the browser does."""

import secrets


def page(widget):
    return widget._answer({"type": "open", "view": widget._view})


def ids(widget):
    return [key[0] for key in widget._keys(widget._view)]


def card(widget, place):
    return widget._answer({"type": "window", "view": widget._view, "places": [place]})["items"][str(place)]


def press(widget, place, choice=None, slot="label", **fields):
    action = {"id": secrets.token_hex(4), "key": card(widget, place)["key"], "view": widget._view}
    action |= {"note": "", "tags": ""} | ({"slot": slot, "choice": choice} if choice else {}) | fields
    assert widget._answer({"type": "save", "actions": [action]})["saved"] == [action["id"]]
    return action["id"]
