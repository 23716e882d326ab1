def test_an_uploaded_file_is_listed_and_can_be_deleted(visit, server, examples):
    page = visit.open_screen()
    upload = {"name": "my plans.csv", "mimeType": "text/csv"}
    upload["buffer"] = (examples / "signups.csv").read_bytes()
    page.locator("input[type=file]").set_input_files(upload)
    page.wait_for_url("**/columns")
    project = server.store.find_project(upload["name"], upload["buffer"])
    assert project.data_path.read_bytes() == upload["buffer"]

    visit.open_screen()
    assert str(server.store.directory) in page.locator("main").inner_text()
    visit.check_accessibility()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete my plans.csv").press("Enter")
    page.get_by_text("Deleted my plans.csv.").wait_for()
    assert not project.directory.exists()
