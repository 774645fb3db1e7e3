"""A user's unchanged Flower ClientApp in the place of the built-in device."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from common.config.errors import InputError
from common.config.user_code import load_object
from common.protocol.responder import App
from common.training.network import seed_torch


def load_stock_app(reference: str, seed: tuple[object, ...]) -> App:
    app = load_object(reference)
    if not isinstance(app, ClientApp):
        raise InputError(f"{reference} is not a flwr.clientapp.ClientApp. Name the app object.")

    def seeded(message: Message, context: Context) -> Message:
        seed_torch(*seed, message.metadata.group_id, message.metadata.message_type)
        return app(message, context)

    return seeded
