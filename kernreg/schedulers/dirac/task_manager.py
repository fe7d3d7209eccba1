"""A wrapper for any installation's `WorkflowTasks`, which sizes tasks before they become jobs."""

from dataclasses import dataclass
from typing import Any

from kernreg.schedulers.dirac.sizing import Files, TaskSizer


@dataclass(frozen=True)
class SizingTaskManager:
    """Passes everything on to `manager`; `files` is as for `TaskSizer.size`."""

    manager: Any
    sizer: TaskSizer
    files: Files | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.manager, name)

    def prepareTransformationTasks(
        self,
        transBody: str,
        taskDict: dict[Any, Any],
        owner: str = "",
        ownerGroup: str = "",
        bulkSubmissionFlag: bool = False,
    ) -> Any:
        """DIRAC's method of this name, which makes JDL attributes of a task's keys."""
        try:
            workflow = self.manager.jobClass(transBody).workflow
            parameters = [p for step in workflow.step_instances[:1] for p in step.parameters]
            production = {p.getName(): p.getValue() for p in (*parameters, *workflow.parameters)}
        except Exception as error:  # DIRAC itself will say what is wrong with the workflow
            self.manager.log.warn(f"kernreg left all tasks as they were: {error!r}")
        else:
            self.sizer.size(production, taskDict, files=self.files, bulk=bulkSubmissionFlag)
        return self.manager.prepareTransformationTasks(
            transBody, taskDict, owner, ownerGroup, bulkSubmissionFlag
        )
