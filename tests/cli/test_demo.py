def test_the_demo_fits_replays_requests_and_reports(run_cli, tmp_path):
    result = run_cli("demo", "--folder", tmp_path / "tour")
    assert result.exit_code == 0, result.stderr
    assert "warning: job" not in result.stderr
    for finding in ("Leave-one-out RMSE", "estimate", "synthetic", "Drift", "CPUTime = "):
        assert finding in result.stdout
    assert "synthetic" in (tmp_path / "tour" / "report.html").read_text(encoding="utf-8")
