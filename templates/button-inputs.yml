# Gives the job "fix flaky" a form for a test's or a job's name. It needs GitLab 18.10 and Runner 18.9: an older server
# refuses the keyword `inputs`, and with it the whole pipeline. Include it after gitlab-ci-component.
spec:
  inputs:
    suffix:
      description: The suffix that gitlab-ci-component was given.
      default: ""
---
"fix flaky$[[ inputs.suffix ]]":
  inputs:
    test:
      description: The flaky test's name. Left empty, flakefix takes what has failed.
      default: ""
      regex: '^[^\n]*$'
    job:
      description: The only job whose failures count.
      default: ""
      regex: '^[^\n]*$'
  script:
    - !reference ["._flakefix:prepare", script]
    # The runner pastes each value into the script. One line in a quoted here-document stays text, and the mark before
    # it keeps it from ending the document.
    - |
      { IFS= read -r flakefix_test; IFS= read -r flakefix_job; } <<'END'
      =${{ job.inputs.test }}
      =${{ job.inputs.job }}
      END
      case $flakefix_test in
        *' job.inputs.test '*) echo "This runner is older than 18.9, so the form's values did not arrive." >&2 ;;
        *)
          [ "$flakefix_test" = = ] || export FLAKEFIX_TEST="${flakefix_test#=}"
          [ "$flakefix_job" = = ] || export FLAKEFIX_JOB="${flakefix_job#=}"
          ;;
      esac
    - flakefix ci ${_FLAKEFIX_SUITE:+--suite "$_FLAKEFIX_SUITE"}
