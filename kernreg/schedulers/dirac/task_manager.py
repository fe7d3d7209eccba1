"""A wrapper for any installation's `WorkflowTasks`, which sizes tasks before they become jobs."""

import re
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from kernreg.schedulers.dirac.sizing import Files, TaskSizer

_FIRST_WITH_MIN_RAM = (9, 0, 16)


@dataclass(frozen=True)
class SizingTaskManager:
    """Passes everything on to `manager`; `files` is as for `TaskSizer.size`."""

    manager: Any
    sizer: TaskSizer
    files: Files | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.manager, name)

    def prepareTransformationTasks(
        self, transBody: str, taskDict: dict[Any, Any], *arguments: Any, **options: Any
    ) -> Any:
        """DIRAC's method of this name, which makes JDL attributes of a task's keys."""
        try:
            workflow = self.manager.jobClass(transBody).workflow
            parameters = [p for step in workflow.step_instances[:1] for p in step.parameters]
            production = {p.getName(): p.getValue() for p in (*parameters, *workflow.parameters)}
            release = tuple(map(int, re.findall(r"\d+", metadata.version("DIRAC"))))
        except Exception as error:  # DIRAC itself will say what is wrong with the workflow
            self.manager.log.warn(f"kernreg left all tasks as they were: {error!r}")
        else:
            # The one flag follows the owner's names, of which DIRAC 8 has one more.
            bulk = bool(options.get("bulkSubmissionFlag", True in arguments))
            max_ram = release < _FIRST_WITH_MIN_RAM
            self.sizer.size(production, taskDict, files=self.files, bulk=bulk, max_ram=max_ram)
        return self.manager.prepareTransformationTasks(transBody, taskDict, *arguments, **options)
