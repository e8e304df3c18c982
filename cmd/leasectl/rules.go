package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/lease/leaserules"
)

func (a *app) rulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rules",
		Short: "Check, apply and roll back the rules that a fleet follows",
		// Without these, cobra answers a mistyped subcommand with help and success.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.rulesCheckCommand(), a.rulesDiffCommand(), a.rulesApplyCommand(),
		a.rulesShowCommand(), a.rulesHistoryCommand(), a.rulesRollbackCommand())
	return cmd
}

func (a *app) rulesCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE",
		Short: "Show the rules in a file as they are understood, or its first fault; needs no Redis",
		Args:  takes(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			rules, err := leaserules.ParseFile(args[0])
			if err != nil {
				return err
			}
			r := newRulesReport(rules)
			return a.print(r, r.table)
		},
	}
}

func (a *app) rulesDiffCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "diff FILE",
		Short: "Show what applying a file would change",
		Args:  takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			rules, err := leaserules.ParseFile(args[0])
			if err != nil {
				return err
			}
			return a.printRulesChange(cmd.Context(), func(fleet *admin.Admin) (admin.RulesChange, error) {
				return fleet.DiffRules(cmd.Context(), rules)
			})
		},
	}
}

func (a *app) rulesApplyCommand() *cobra.Command {
	var edit leaserules.Edit
	var force bool
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make a file the fleet's rules",
		Long: `Make a file the fleet's rules.

If Redis already has rules, say with --replaces which version you have seen, so
that you overwrite nobody's change. "rules diff" and "rules show" give its number.`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			rules, err := leaserules.ParseFile(args[0])
			if err != nil {
				return err
			}
			err = a.printRulesChange(cmd.Context(), func(fleet *admin.Admin) (admin.RulesChange, error) {
				return fleet.PutRules(cmd.Context(), rules, edit, force)
			})
			if stale, ok := errors.AsType[*leaserules.StaleError](err); ok {
				if stale.Replaces == 0 {
					err = fmt.Errorf("there are already rules in Redis, at version %d", stale.Current.Number)
				}
				return fmt.Errorf(`%w; nothing was changed. Look at "leasectl rules diff %s", then apply with --replaces %d`,
					err, args[0], stale.Current.Number)
			}
			return err
		},
	}
	addEditFlags(cmd, &edit)
	cmd.Flags().BoolVar(&force, "force", false, "replace whatever version is in force")
	cmd.MarkFlagsMutuallyExclusive("force", "replaces")
	return cmd
}

func (a *app) rulesRollbackCommand() *cobra.Command {
	var edit leaserules.Edit
	cmd := &cobra.Command{
		Use:   "rollback VERSION",
		Short: "Apply an earlier version again, in place of the one in force",
		Args:  takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			number, err := parseVersion(args[0])
			if err != nil {
				return err
			}
			replaceAny := !cmd.Flags().Changed("replaces")
			return a.printRulesChange(cmd.Context(), func(fleet *admin.Admin) (admin.RulesChange, error) {
				return fleet.RollBackRules(cmd.Context(), number, edit, replaceAny)
			})
		},
	}
	addEditFlags(cmd, &edit)
	return cmd
}

func addEditFlags(cmd *cobra.Command, edit *leaserules.Edit) {
	cmd.Flags().IntVar(&edit.Replaces, "replaces", 0, "change nothing unless this `VERSION` is in force")
	cmd.Flags().StringVar(&edit.Note, "note", "", "why, for the history")
}

// printRulesChange prints the change that a write has made, or that a diff has found.
func (a *app) printRulesChange(ctx context.Context, do func(*admin.Admin) (admin.RulesChange, error)) error {
	return a.withAdmin(ctx, func(fleet *admin.Admin) error {
		change, err := do(fleet)
		if err != nil {
			return err
		}
		r := rulesChangeReport(change)
		return a.print(r, r.table)
	})
}

func (a *app) rulesShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show [VERSION]",
		Short: "Print the rules file that is in force, or an earlier one",
		Args:  takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withAdmin(cmd.Context(), func(fleet *admin.Admin) error {
				v, err := namedVersion(cmd.Context(), fleet.Rules, args)
				if err != nil {
					return err
				}
				if a.json {
					return a.print(v, nil)
				}
				// Standard output is the file alone, so that it can be saved, edited and applied.
				fmt.Fprintln(a.stderr, "version", v.Number)
				_, err = io.WriteString(a.stdout, v.Text)
				return err
			})
		},
	}
}

func namedVersion(ctx context.Context, repository *leaserules.Repository, args []string) (leaserules.Version, error) {
	if len(args) == 0 {
		return repository.Current(ctx)
	}
	number, err := parseVersion(args[0])
	if err != nil {
		return leaserules.Version{}, err
	}
	return repository.Get(ctx, number)
}

func parseVersion(arg string) (int, error) {
	number, err := strconv.Atoi(arg)
	if err != nil {
		return 0, fmt.Errorf(`%q is not a version's number; "leasectl rules history" lists them`, arg)
	}
	return number, nil
}

func (a *app) rulesHistoryCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "history",
		Short: fmt.Sprintf("List the last %d versions, newest first", leaserules.KeptVersions),
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withAdmin(cmd.Context(), func(fleet *admin.Admin) error {
				history, err := fleet.Rules.History(cmd.Context())
				if err != nil {
					return err
				}
				return a.print(history, rulesHistory(history).table)
			})
		},
	}
}
