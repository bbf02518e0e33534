"""The tables that are shown when the driver of a sweep or an audit exits."""

from sweepyard.analysis.results.audit_summary import get_audited_sweep_name, get_latest_audit
from sweepyard.analysis.results.leaderboard import LeaderboardQuery, build_leaderboards
from sweepyard.search.state.sweep_state import SweepState

from .audit_tables import build_audit_tables
from .leaderboard_table import build_leaderboard_table
from .tables import Table


def build_result_tables(sweep: SweepState) -> list[Table]:
    """Return the tables of an audit, or the leaderboard of a search. A search without results has no table."""
    if get_audited_sweep_name(sweep):
        return build_audit_tables(get_latest_audit(sweep))
    if not any(trial.results for trial in sweep.trials):
        return []
    (leaderboard,) = build_leaderboards([sweep], LeaderboardQuery(baseline=True))
    return [build_leaderboard_table(leaderboard)]
