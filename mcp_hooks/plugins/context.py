"""x"""


class PluginContext: ...
