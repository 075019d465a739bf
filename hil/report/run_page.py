"""The report of one run."""

from hil.recording.reader import is_complete
from hil.report import key_events, map_data
from hil.report.figures.communication import plot_communication
from hil.report.figures.timelines import plot_timelines
from hil.report.messages import read_message_log
from hil.report.page import MAP_SCRIPTS, render_page
from hil.report.runs import Run, read_history


def render_run_page(run: Run) -> str:
    result = run.result
    history = read_history(run)
    separation = key_events.compute_separation(history)
    has_frames = len(history.times_s) > 0
    timelines = plot_timelines(run, history, separation) if has_frames else []
    communication_figures = plot_communication(history) if has_frames and not result.agent else []
    message_log = read_message_log(run) if has_frames and result.agent else None
    data = {
        "config": map_data.serialize_config(run.scenario, run.area, result.decision_s, run.token_format),
        "batch": map_data.serialize_history(history, run.area),
        "messages": message_log and map_data.serialize_messages(message_log.messages),
        "figures": [*timelines, *communication_figures],
    }
    return render_page(
        "run.html",
        (*MAP_SCRIPTS, "plots.js", "run.js"),
        data,
        result=result,
        scenario=run.scenario,
        has_frames=has_frames,
        truncated_at_s=history.end_s - history.task_start_s if has_frames and not is_complete(run.recording) else None,
        key_events_by_measure=key_events.find_key_events(history, run.area, separation),
        events=[key_events.to_key_event(span) for span in key_events.find_event_spans(history)],
        timelines=timelines,
        message_log=message_log,
        task_start_s=history.task_start_s,
        communication_figures=communication_figures,
    )
