"""LHCbDIRAC's WorkflowTaskAgent, with each task's CPUTime and MinRAM set by kernreg.

DIRAC loads an agent from a module that has the name of its class.
"""

from typing import Any

from LHCbDIRAC.BookkeepingSystem.Client.BookkeepingClient import BookkeepingClient
from LHCbDIRAC.TransformationSystem.Agent.WorkflowTaskAgent import WorkflowTaskAgent

from kernreg.common.lazy import cached_property
from kernreg.schedulers.dirac.sizing import TaskSizer
from kernreg.schedulers.dirac.task_manager import SizingTaskManager


class SizingTaskAgent(WorkflowTaskAgent):
    """Takes the options `KernregModel`, a path, and `KernregMemory`, true by default."""

    @cached_property
    def _sizer(self) -> TaskSizer:
        memory = self.am_getOption("KernregMemory", True)
        return TaskSizer(self.am_getOption("KernregModel", ""), memory=memory, log=self.log.warn)

    def _getClients(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        clients: dict[str, Any] = super()._getClients(*arguments, **options)
        manager = SizingTaskManager(clients["TaskManager"], self._sizer, _file_metadata)
        return clients | {"TaskManager": manager}


def _file_metadata(lfns: list[str]) -> Any:
    answer = BookkeepingClient().getFileMetadata(lfns)
    if not answer["OK"]:
        raise OSError(f"Bookkeeping: {answer['Message']}")
    return answer["Value"]["Successful"]
