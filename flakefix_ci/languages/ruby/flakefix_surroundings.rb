# frozen_string_literal: true

require_relative 'flakefix_hooks'

# Loaded before Bundler and the project, so it requires no library: that would activate a gem's wrong version.
# Methods are replaced and not prepended, since Timecop and rspec-mocks replace them in turn.
module Flakefix
  module Surroundings
    OFFSET, OVERSLEEP, LAG = ENV.fetch('_FLAKEFIX_SURROUNDINGS', '0 0 0').split.map(&:to_f)
    WATCHED = ENV.key?('_FLAKEFIX_USES')
    USES = { clock: false, sleeps: 0, threads: false }

    class << self
      # The runner's own clock, sleeps and threads are left alone.
      def project?(callers)
        callers.none? { |each| each.path.match?(%r{/(lib|\w+_ruby)/(rspec|minitest|bundler|rubygems)[/.]|/timeout\.rb}) }
      end

      # In some versions of Ruby, Time.now calls Time.new, so both are built on the real `new`.
      def shift_clock
        create = Time.method(:new).unbind
        current = lambda do |kind, options, from|
          time = create.bind(kind).call
          time = time.localtime(options[:in]) if options[:in]
          next time unless Surroundings.project?(from)

          USES[:clock] = true
          time + OFFSET
        end
        Time.define_singleton_method(:now) { |**options| current.call(self, options, caller_locations(1, 1)) }
        Time.define_singleton_method(:new) do |*parts, **options|
          parts.empty? ? current.call(self, options, caller_locations(1, 1)) : create.bind(self).call(*parts, **options)
        end
      end

      def shift_dates
        require 'date'
        Date.define_singleton_method(:today) { |*| Time.now.to_date }
        DateTime.define_singleton_method(:now) { |*| Time.now.to_datetime }
      end

      def stretch_sleeps
        real = Kernel.method(:sleep)
        stretched = lambda do |*seconds|
          next real.call(*seconds) unless seconds.first && Surroundings.project?(caller_locations(1, 1))

          USES[:sleeps] += 1
          real.call(seconds.first + OVERSLEEP)
        end
        Kernel.send(:define_method, :sleep, &stretched)
        Kernel.send(:module_function, :sleep)
        real
      end

      def slow_removal(seconds)
        real = Dir.method(:rmdir)
        Dir.define_singleton_method(:rmdir) { |path| Hooks::SLEEP.call(seconds) && real.call(path) }
      end

      def delay_threads(pause)
        %i[new start].each do |name|
          real = Thread.method(name).unbind
          Thread.define_singleton_method(name) do |*arguments, **options, &block|
            ours = block && Surroundings.project?(caller_locations(1, 1))
            USES[:threads] ||= !!ours
            late = proc { |*given| pause.call(LAG) && block.call(*given) }
            real.bind(self).call(*arguments, **options, &(ours && LAG.positive? ? late : block))
          end
        end
      end
    end

    verbose = $VERBOSE
    $VERBOSE = nil
    CLOCKED = WATCHED || !OFFSET.zero?
    shift_clock if CLOCKED
    delay_threads(stretch_sleeps) if WATCHED || OVERSLEEP.positive? || LAG.positive?
    slow_removal(Float(ENV['_FLAKEFIX_SLOW_REMOVAL'])) if ENV.key?('_FLAKEFIX_SLOW_REMOVAL')
    srand(Integer(ENV['_FLAKEFIX_SEED'])) if ENV.key?('_FLAKEFIX_SEED')
    srand(FIRST_SEED = Random.new_seed) if ENV.key?('_FLAKEFIX_WARM')
    $VERBOSE = verbose
  end
end
