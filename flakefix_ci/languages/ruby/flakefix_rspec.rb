# frozen_string_literal: true

# Runs the examples that the plan names, in its order.
require_relative 'flakefix_probe'

module Flakefix
  module Examples
    class << self
      attr_accessor :queue, :current
      attr_reader :ids

      # RSpec's own ids are positions, which a patch would shift.
      def name_all
        @ids = {}.compare_by_identity
        seen = Hash.new(0)
        RSpec.world.example_groups.flat_map(&:descendants).flat_map(&:examples).each do |example|
          id = "#{file_of(example)}::#{Probe.text(example.full_description).strip}"
          ids[example] = (seen[id] += 1) > 1 ? "#{id} (#{seen[id]})" : id
        end
      end

      def describe(example)
        titles = [*groups(example).map(&:description), example.metadata[:description]].map { |each| Probe.text(each) }
        { id: ids[example], file: file_of(example), names: titles, description: Probe.text(example.full_description).strip,
          aliases: [example.id, example.location_rerun_argument] }
      end

      def file_of(example)
        Probe.relative(example.metadata[:rerun_file_path])
      end

      def groups(example)
        example.example_group.parent_groups.reverse
      end
    end
  end

  module Loading
    def load_spec_files
      Probe.write(:session)
      self.files_to_run = files_to_run.select { |path| PLAN['files'].include?(Probe.relative(path)) } if PLAN['files']
      super
      # One file that does not load would stop the rest, and so would a test that fails before the target.
      RSpec.world.wants_to_quit = false
      force(fail_fast: false)
    end

    private

    def load_file_handling_errors(method, file)
      Probe.write(:loading, file: method == :load ? Probe.relative(file) : Probe.text(file))
      super
    ensure
      Probe.write(:loading)
    end
  end

  module Running
    def run_specs(groups)
      # RSpec's own handler would wait for a hung example. A plain Interrupt ends it, and runs the after hooks.
      trap('INT', 'DEFAULT')
      Examples.name_all
      examples = RSpec.world.example_groups.flat_map(&:descendants).flat_map(&:filtered_examples)
      if PLAN['collect']
        examples.each { |example| Probe.write(:case, Examples.describe(example)) }
        return 0
      end
      Forks.serve(RSpec.configuration.seed)
      by_id = examples.to_h { |example| [Examples.ids[example], example] }
      chosen = PLAN['order'] ? by_id.values_at(*PLAN['order']).compact : examples
      if PLAN['shuffle']
        RSpec.world.filtered_examples.each_value { |list| list.replace(list & chosen) }
        return super
      end
      super(chosen.chunk { |example| Examples.groups(example).first }.map { |group, part| Visit.new(group, part) })
    end
  end

  # One stay in a group. Its context hooks run once for all the examples that follow each other there.
  Visit = Struct.new(:group, :examples) do
    def descendants
      [self]
    end

    def filtered_examples
      examples
    end

    def run(reporter)
      Examples.queue = examples
      group.run(reporter)
    end
  end

  module Ordering
    # Child groups are visited by run_examples, between the group's own examples.
    class NoChildren
      def order(items)
        items.grep(RSpec::Core::Example)
      end
    end

    def ordering_strategy
      Examples.queue ? NoChildren.new : super
    end

    def filtered_examples
      Examples.current&.example_group.equal?(self) ? [Examples.current] : super
    end

    def run_examples(reporter)
      return super unless Examples.queue

      depth = parent_groups.size
      Examples.queue.chunk { |example| Examples.groups(example)[depth] || self }.to_a.map do |group, part|
        next Visit.new(group, part).run(reporter) unless group.equal?(self)

        part.map do |example|
          example.instance_variable_set(:@exception, nil) # it may be on its second run
          example.execution_result.exception = nil
          Examples.current = example
          super(reporter).tap { Examples.current = nil }
        end.all?
      end.all?
    end
  end

  module Reporting
    def example_started(example)
      super
      Probe.begin_test(Examples.ids[example])
    end

    def example_finished(example)
      result = example.execution_result
      Probe.end_test(Examples.ids[example], result.status, result.run_time, result.exception)
      super
    end

    def notify_non_example_exception(error, context)
      Probe.write(:error, context: Probe.text(context), error: Probe.explain(error))
      super
    end
  end

  if PLAN
    Probe.start
    RSpec::Core::Configuration.prepend(Loading)
    RSpec::Core::Runner.prepend(Running)
    RSpec::Core::Reporter.prepend(Reporting)
    RSpec::Core::ExampleGroup.singleton_class.prepend(Ordering)
  end
end
