from .model.file import load as load
from .model.model import Model as Model
from .runtime.errors import AskwoodError as AskwoodError
from .runtime.errors import Notice as Notice
from .table.read import read_table as read_table
from .views.picture.drawing import draw as draw
