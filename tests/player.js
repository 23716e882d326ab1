// Completes a quiz through its own controls, once for each person.
// A person maps column names to a number, a boolean, a label, a date, a list of labels, null or "?".
([people, answerAll, render]) => {
  const find = (selector) => document.querySelector(selector);
  const findAll = (selector) => [...document.querySelectorAll(selector)];
  const press = (action) => find(`[data-action="${action}"]`).click();

  function submitAnswer(value) {
    if (value === null) return press("does_not_apply");
    if (value === "?") return press("dont_know");
    if (Array.isArray(value)) {
      for (const label of findAll("label")) label.control.checked = value.includes(label.textContent);
      return press("next");
    }
    const input = find("input");
    if (input) {
      input.value = value;
      input.dispatchEvent(new Event("input"));
      if (input.type !== "search") {
        press("next");
        return find('[data-action="keep_answer"]')?.click();
      }
    }
    const buttons = findAll('[role="group"] button');
    const findByValue = (x) => buttons.find((button) => button.dataset.value === String(Number(x)));
    const labelled = buttons.find((button) => button.textContent === value);
    (typeof value === "string" ? (labelled ?? findByValue(NaN)) : findByValue(value)).click();
  }

  // Layout and history entries take most of each step's time. Tests with real input cover both.
  if (!render) {
    document.body.style.display = "none";
    history.pushState = () => {};
  }

  const records = people.map((person) => {
    const record = { asked: [], milliseconds: [] };
    const readResult = () => ({
      n_asked: record.asked.length,
      scores: JSON.parse(find(".verdict").dataset.scores),
      headline: find(".verdict h2").textContent,
    });
    find("#start").click();
    for (;;) {
      if (find(".question")) {
        const { column } = find(".question").dataset, start = performance.now();
        if (record.asked.includes(column)) throw new Error(`Asked twice: ${column}`);
        record.asked.push(column);
        submitAnswer(person[column]);
        record.milliseconds.push(performance.now() - start);
        continue;
      }
      if (find(".offer")) press("show_result");
      record.first ??= readResult();
      if (find(".verdict").dataset.certain === "true") record.certain ??= readResult();
      if (!answerAll || !find('[data-action="keep_going"]')) break;
      press("keep_going");
    }
    record.last = readResult();
    press("start_again");
    return record;
  });

  delete history.pushState;
  document.body.style.display = "";
  return records;
}
