"""`TreeEditor`: a decision tree that is grown by hand, with undo and held-out scores."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from askwood.data.schema import Task
from askwood.io.options import ReadOptions
from askwood.learners.cart.params import GrowthParams
from askwood.learners.manual.pruning import prune_to_best_score
from askwood.learners.manual.rules import decode_rule, encode_rule, find_feature
from askwood.learners.manual.tree import (
    FittedTree,
    Rule,
    Rules,
    extract_rules,
    remove_subtree,
)
from askwood.model.metrics import get_metric
from askwood.model.model import Model
from askwood.model_selection.config import DEFAULT_MIN_LEAF, SearchConfig
from askwood.model_selection.publication import attach_publication, publish_model
from askwood.utils.edits import bind_edit, decode_state
from askwood.utils.errors import AskwoodError, check_choice, emit_warning
from askwood.utils.formatting import format_count
from askwood.utils.validation import check_integer
from askwood.workflows.loading import open_source
from askwood.workflows.pipeline import LearnPipeline, route_missing_as_unchecked
from askwood.workflows.three_way_split import split_three_ways
from askwood.workflows.tree_history import Revision, SavedState, format_script
from askwood.workflows.tree_inspector import TreeInspector
from askwood.workflows.tree_scores import (
    FinalScore,
    Scores,
    compute_fingerprint,
    compute_scores,
    evaluate_tree,
)

EDIT_METHODS = ("split", "adjust", "grow", "prune", "prune_by_validation")


class TreeEditor(TreeInspector):
    """A classification or regression tree that is edited one split at a time.

    The table is read and checked as by `learn`, then split into training (60%), validation (20%)
    and test rows (20%), respecting groups, duplicates and time. Nodes, rows and candidate splits
    come from the training rows. The test rows are used only by `evaluate`.

    A node is addressed by its path: "" is the root, and "LR" the right child of its left child.

    Parameters
    ----------
    data : str, path-like or data frame
        The table. It is read into memory.
    target : str
        The name of the column to predict.
    task : {'classes', 'number'}, optional
        Classification or regression. By default it is inferred from the target's values.
    criterion : {'gini', 'entropy', 'squared_error'}, optional
        The impurity. The default is 'gini' or 'squared_error'. It can be assigned later.
    metric : str, optional
        The metric of all scores, as in `learn`.
    ignore, use : str or iterable of str, default=()
        Columns to exclude, and columns to include despite detection, as in `learn`.
    positive : label, optional
        The class of interest, if there are two.
    group, time : str, optional
        Columns that determine the three sets, as in `learn`.
    independent_rows : bool, default=False
        Split the rows at random, even if subjects repeat or the target drifts.
    holdout : bool, optional
        False trains on every row, with no validation or final score. By default rows are held out
        if there are at least 30.
    random_state : int, default=0
        The seed of the three-way split.
    **reading : dict
        The options of `read_table`.

    Attributes
    ----------
    population : str
        What the held-out scores apply to, such as "new rows" or "later dates".
    notes : tuple of str
        The assumptions and warnings of the split.

    Examples
    --------
    >>> import askwood
    >>> editor = askwood.TreeEditor("examples/signups.csv", "plan", criterion="entropy")
    >>> best = editor.rank_splits("")[0]
    >>> editor.split("", best.feature, **best.arguments).leaf_count
    2
    >>> editor.undo().leaf_count
    1
    """

    def __init__(
        self,
        data: Any,
        target: str,
        *,
        task: str | None = None,
        criterion: str | None = None,
        metric: str | None = None,
        ignore: Iterable[str] = (),
        use: Iterable[str] = (),
        positive: Any = None,
        group: str | None = None,
        time: str | None = None,
        independent_rows: bool = False,
        holdout: bool | None = None,
        random_state: int = 0,
        **reading: Any,
    ) -> None:
        check_choice("task", task, (None, Task.CLASSIFICATION.value, Task.REGRESSION.value))
        check_choice("holdout", holdout, (None, True, False))
        self._seed = check_integer("random_state", random_state, 0, 2**63 - 1)
        table_options: dict[str, Any] = {
            "task": task,
            "ignore": (ignore,) if isinstance(ignore, str) else tuple(ignore),
            "use": (use,) if isinstance(use, str) else tuple(use),
            "positive": positive,
            "group": group,
            "time": time,
            "independent_rows": independent_rows,
        }
        pipeline = LearnPipeline(
            target=target,
            **table_options,
            threshold=None,
            test=None,
            options=ReadOptions.from_keywords(TreeEditor, reading),
            exact_quiz=False,
            config=SearchConfig(metric=metric),
            mapper=None,
        )
        plan = pipeline.validate(pipeline.load(open_source(data).read()))
        super().__init__(split_three_ways(plan, holdout, self._seed), criterion)
        self._texts = plan.table.texts
        self._metric = get_metric(self._train.target, metric)
        self._revisions = [Revision({}, {}, compute_scores(self._tree, self._sets, self._metric))]
        self._position = 0
        self._tested_trees: list[str] = []
        self._was_resplit = False
        self._source = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        options = {**table_options, "metric": metric, "holdout": holdout, **reading}
        options["random_state"] = self._seed or None
        options["independent_rows"] = independent_rows or None
        self._options = {name: v for name, v in options.items() if v is not None and v != ()}
        self.population = plan.population
        self.notes = (*plan.verdict_notes, *plan.warnings)

    @property
    def metric(self) -> str:
        """The name of the metric of `scores`, `history` and `evaluate`."""
        return self._metric.name

    @property
    def row_counts(self) -> dict[str, int]:
        """The number of "training", "validation" and "test" rows."""
        sets = self._sets
        return {
            "training": len(sets.train),
            "validation": len(sets.validation),
            "test": len(sets.test),
        }

    @property
    def scores(self) -> Scores:
        """The `leaf_count` of the current tree, and its `training` and `validation` scores."""
        return self._revisions[self._position].scores

    @property
    def history(self) -> list[Scores]:
        """The scores before the first edit, and after each edit that has not been undone."""
        return [revision.scores for revision in self._revisions[: self._position + 1]]

    @property
    def can_undo(self) -> bool:
        """Whether there is an edit to undo."""
        return self._position > 0

    @property
    def can_redo(self) -> bool:
        """Whether there is an undone edit to redo."""
        return self._position + 1 < len(self._revisions)

    @property
    def tested_tree_count(self) -> int:
        """The number of different trees that `evaluate` has scored."""
        return len(self._tested_trees)

    @property
    def final_score(self) -> FinalScore | None:
        """The result of `evaluate`, if it has been called on the current tree."""
        if not (self._tested_trees and len(self._sets.test)):
            return None
        fingerprint = compute_fingerprint(self._tree.rules, self._train.schema)
        if fingerprint not in self._tested_trees:
            return None
        is_unbiased = fingerprint == self._tested_trees[0] and not self._was_resplit
        evaluation, beats_baseline = evaluate_tree(self._tree, self._sets.test, self._metric)
        return FinalScore(evaluation, beats_baseline, is_unbiased, self.tested_tree_count)

    @property
    def model(self) -> Model:
        """The current tree, fitted to the training rows. It has an unbiased final score, if any."""
        final = self.final_score
        evaluation = final.evaluation if final and final.is_unbiased else None
        model = route_missing_as_unchecked(self._tree.model)
        return replace(model, evaluation=evaluation, texts=self._texts)

    def split(
        self,
        path: str,
        feature: str,
        *,
        threshold: Any = None,
        categories: Any = None,
        missing: str | None = None,
    ) -> Scores:
        """Split a node into two leaves, replacing any subtree that it has.

        Parameters
        ----------
        path : str
            The path of the node.
        feature : str
            The name of the feature. With no other argument, its best split is used.
        threshold : float, date or label, optional
            Values up to and including this go left. For a scale or a yes/no column it is a level.
        categories : iterable of labels, optional
            The categories that go left, for an unordered feature.
        missing : {'left', 'right', 'only'}, optional
            The side of missing values. 'only' sends them left and all others right. The default is
            the side with the higher gain or, if the node has no missing values, with more rows.

        Returns
        -------
        Scores
            The new `scores`.
        """
        index = find_feature(self._train.schema, feature)
        if threshold is None and categories is None and missing is None:
            best = next((s for s in self.rank_splits(path) if s.feature == feature), None)
            if best is None:
                raise AskwoodError(
                    f"{feature!r} or the target is constant at `path={path!r}`, so there is no "
                    "best split."
                )
            return self.split(path, feature, **best.arguments)
        self._find_node(path)
        rule = encode_rule(self._train.schema, index, threshold, categories, missing)
        if missing is None:
            rule = self._search.select_missing_side(self._find_rows(path), rule, self.criterion)
        edit = {"method": "split", "path": path, "feature": feature}
        return self._set_rule(edit, remove_subtree(self._tree.rules, path), rule)

    def adjust(
        self,
        path: str,
        *,
        threshold: Any = None,
        categories: Any = None,
        missing: str | None = None,
    ) -> Scores:
        """Change a node's split, keeping its feature and its subtrees.

        A split below it that no longer has training rows on both sides is removed.

        Parameters
        ----------
        path : str
            The path of a split node.
        threshold, categories, missing : optional
            As in `split`. Those that are omitted keep their values.

        Returns
        -------
        Scores
            The new `scores`.
        """
        rule = self._get_rule(path)
        current = decode_rule(self._train.schema, rule)
        if threshold is None and categories is None and missing != "only":
            threshold, categories = current.get("threshold"), current.get("categories")
            missing = missing or current["missing"]
        missing = missing or ("left" if rule.missing_go_left else "right")
        rule = encode_rule(self._train.schema, rule.feature, threshold, categories, missing)
        return self._set_rule({"method": "adjust", "path": path}, self._tree.rules, rule)

    def grow(
        self,
        path: str = "",
        *,
        depth: int | None = 1,
        min_samples_leaf: int = DEFAULT_MIN_LEAF,
        criterion: str | None = None,
    ) -> Scores:
        """Extend every leaf at or below a node, as `TreeClassifier` or `TreeRegressor` would.

        Parameters
        ----------
        path : str, default=""
            The path of the node.
        depth : int or None, default=1
            The maximum number of levels to add to each leaf. None is unlimited.
        min_samples_leaf : int, default=5
            The minimum number of training rows in a new leaf.
        criterion : str, optional
            The impurity, if not the editor's.

        Returns
        -------
        Scores
            The new `scores`.
        """
        self._find_node(path)
        arguments: dict[str, Any] = {
            "min_samples_leaf": check_integer("min_samples_leaf", min_samples_leaf, 1),
            "criterion": self._check_criterion(criterion or self.criterion),
        }
        depth = None if depth is None else check_integer("depth", depth, 1)
        params = GrowthParams(max_depth=depth, **arguments)
        rules = dict(self._tree.rules)
        for leaf_path, rows in self._tree.iterate_impure_leaves(path):
            subtree = self._search.grow_subtree(rows, params)
            rules |= extract_rules(self._train.schema, subtree.trees, leaf_path)
        edit = {"method": "grow", "path": path, "depth": depth, **arguments}
        return self._commit(edit, replace(self._tree, rules=rules))

    def prune(self, path: str = "") -> Scores:
        """Remove a node's subtree, so that it is a leaf.

        Parameters
        ----------
        path : str, default=""
            The path of the node.

        Returns
        -------
        Scores
            The new `scores`.
        """
        self._find_node(path)
        rules = remove_subtree(self._tree.rules, path)
        return self._commit({"method": "prune", "path": path}, replace(self._tree, rules=rules))

    def prune_by_validation(self, *, criterion: str | None = None) -> Scores:
        """Keep the smallest tree with the best validation score on the cost-complexity path.

        Parameters
        ----------
        criterion : str, optional
            The impurity that defines the path, if not the editor's.

        Returns
        -------
        Scores
            The new `scores`.
        """
        self._check_holdout("prune_by_validation")
        criterion = self._check_criterion(criterion or self.criterion)
        model = replace(self._tree, criterion=criterion).model
        pruned = prune_to_best_score(model, self._sets.validation, self._metric)
        rules = extract_rules(self._train.schema, pruned.trees)
        edit = {"method": "prune_by_validation", "criterion": criterion}
        return self._commit(edit, replace(self._tree, rules=rules))

    def undo(self) -> Scores:
        """Revert the last edit.

        Returns
        -------
        Scores
            The new `scores`.
        """
        if not self.can_undo:
            raise AskwoodError("There is no edit to undo.")
        return self._move_to(self._position - 1)

    def redo(self) -> Scores:
        """Repeat the last undone edit. A new edit discards the undone ones.

        Returns
        -------
        Scores
            The new `scores`.
        """
        if not self.can_redo:
            raise AskwoodError("There is no edit to redo.")
        return self._move_to(self._position + 1)

    def apply(self, edit: Mapping[str, Any], *, amend: bool = False) -> Scores:
        """Run an edit in the form that `get_state` stores.

        Parameters
        ----------
        edit : mapping
            The name of an editing method under "method", and its keyword arguments.
        amend : bool, default=False
            Replace the last edit if both adjust the threshold of the same node, so that dragging a
            slider is one step to undo.

        Returns
        -------
        Scores
            The new `scores`.
        """
        run_edit = bind_edit(self, edit, EDIT_METHODS)
        last = self._revisions[self._position].edit
        moves_same_threshold = all(
            other.get("method") == "adjust" and "threshold" in other for other in (last, edit)
        ) and (last["path"] == edit["path"])
        if not (amend and moves_same_threshold):
            return run_edit()
        revisions, position = self._revisions, self._position
        self._revisions = revisions[:position]
        self.undo()
        try:
            return run_edit(missing=edit.get("missing") or last["missing"])
        except AskwoodError:
            self._revisions = revisions
            self._move_to(position)
            raise

    def evaluate(self) -> FinalScore:
        """Score the current tree on the test rows.

        Only the first tree that is scored gets an unbiased result. `undo` does not reset that.

        Returns
        -------
        FinalScore
            The `evaluation` with its interval, `beats_baseline` and `is_unbiased`.
        """
        self._check_holdout("evaluate")
        fingerprint = compute_fingerprint(self._tree.rules, self._train.schema)
        if fingerprint not in self._tested_trees:
            self._tested_trees.append(fingerprint)
        final = self.final_score
        assert final is not None
        return final

    def publish(self, *, exact: bool = False) -> Model:
        """Return `model` with the publishable form that `to_quiz` uses, as `learn` does.

        A warning says so if that form is not the tree itself.

        Parameters
        ----------
        exact : bool, default=False
            Publish the tree unchanged. This is only safe for data not about people.

        Returns
        -------
        Model
            The same tree, which now carries its quiz model.
        """
        final = self.final_score
        model = self.model
        publication = publish_model(
            model,
            self._train,
            groups=self._sets.train_subjects,
            times=self._train.splitter.times,
            beats_baseline=final.beats_baseline if final and final.is_unbiased else None,
            exact=exact,
            seed=self._seed,
        )
        if publication.method in ("distilled", "baseline"):
            emit_warning(publication.summary)
        return attach_publication(model, publication)

    def get_state(self) -> dict[str, Any]:
        """Return the edits, the undo position and the record of tested trees, as JSON values.

        Returns
        -------
        dict
            The input of `set_state`. It holds thresholds and category labels, but no rows.
        """
        return {
            "criterion": self.criterion,
            "edits": copy.deepcopy([revision.edit for revision in self._revisions[1:]]),
            "position": self._position,
            "tested_trees": list(self._tested_trees),
            "test_rows_digest": self._sets.digest,
            "was_resplit": self._was_resplit,
        }

    def set_state(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Replace the history by replaying a saved one. If that fails, nothing changes.

        Parameters
        ----------
        state : mapping
            The result of `get_state`, from an editor with the same table and options. Every key
            is optional. Its tested trees are added to those of this editor.
        strict : bool, default=True
            If false, an edit that does not fit this table ends the replay with a warning.
        """
        saved = decode_state(state, SavedState)
        replica = copy.copy(self)
        replica._revisions = self._revisions[:1]
        replica._move_to(0)
        try:
            replica.criterion = saved.criterion or self.criterion
            for edit in saved.edits:
                replica.apply(edit)
        except AskwoodError as error:
            if strict:
                raise
            emit_warning(
                f"The table has changed, so only {replica._position} of the tree's "
                f"{format_count(len(saved.edits), 'edit')} could be repeated. {error}"
            )
        has_other_test_rows = saved.test_rows_digest not in (None, self._sets.digest)
        replica._was_resplit |= saved.was_resplit or (has_other_test_rows and bool(saved.edits))
        if saved.position is not None:
            position = check_integer("position", saved.position, 0, len(saved.edits))
            replica._move_to(min(position, replica._position))
        replica._tested_trees = list(dict.fromkeys([*self._tested_trees, *saved.tested_trees]))
        vars(self).update(vars(replica))

    def to_script(self, data: str | None = None, **reading: Any) -> str:
        """Return Python source that repeats the edits that have not been undone.

        Parameters
        ----------
        data : str, optional
            The path of the table. The default is the editor's own or, if that was given a data
            frame, a variable named `table`.
        **reading : dict
            Options of `read_table` to write in place of the editor's. None omits one.

        Returns
        -------
        str
            A script that leaves the tree in the variable `model`.
        """
        source = data or self._source
        options = {**self._options, "criterion": self.criterion, **reading}
        options = {name: value for name, value in options.items() if value is not None}
        edits = [revision.edit for revision in self._revisions[1 : self._position + 1]]
        return format_script(source, self._train.target.name, options, edits)

    def __repr__(self) -> str:
        return f"TreeEditor(target={self._train.target.name!r}, {self.scores})"

    def _check_holdout(self, method: str) -> None:
        if not len(self._sets.test):
            raise AskwoodError(
                f"{method} needs held-out rows, but all {len(self._train):,} rows are used for "
                "training. Pass `holdout=True`."
            )

    def _set_rule(self, edit: dict[str, Any], rules: Rules, rule: Rule) -> Scores:
        path = edit["path"]
        tree = replace(self._tree, rules={**rules, path: rule})
        if not all(tree.row_counts[tree.node_indices[path + branch]] for branch in "LR"):
            raise AskwoodError(
                f"This split sends all {tree.row_counts[tree.node_indices[path]]:,} training rows "
                "to one side. Each side needs at least one."
            )
        edit = {**edit, **decode_rule(self._train.schema, rule)}
        return self._commit(edit, tree.remove_empty_nodes())

    def _commit(self, edit: dict[str, Any], tree: FittedTree) -> Scores:
        """Make `tree` the current revision. An edit that changes nothing is not recorded."""
        if tree.rules != self._tree.rules:
            revision = Revision(edit, tree.rules, compute_scores(tree, self._sets, self._metric))
            self._revisions = [*self._revisions[: self._position + 1], revision]
            self._position += 1
            self._tree = tree
        return self.scores

    def _move_to(self, position: int) -> Scores:
        self._position = position
        self._tree = replace(self._tree, rules=self._revisions[position].rules)
        return self.scores
